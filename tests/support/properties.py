from itertools import pairwise

from hypothesis import settings

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def in_pieces(data, cuts):
    points = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(points)]
