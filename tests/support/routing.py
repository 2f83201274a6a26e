"""Made-up backends for the pure router."""

from backends.config import BackendConfig
from gateway.config.model import Route
from gateway.policy import traits_of
from routing.inputs import BackendSnapshot, EngineTraits, Profile, RequestFeatures, RetryProgress
from routing.price import Price, Rates
from routing.router import Router


def engine(name, kind="llama.cpp", per_hour=None, prior=0.8, **facts):
    traits = traits_of(BackendConfig(engine=kind, url="http://127.0.0.1:1", local=True))
    profile = Profile(name, traits, name, True, Price(per_hour=per_hour), prior)
    return BackendSnapshot(profile=profile, **{"prompt_tokens": 1000} | facts)


def cloud(name, usd, prior=0.8, **facts):
    profile = Profile(name, EngineTraits(is_cloud=True), name, False, Price((Rates(usd, usd, 0, usd, usd),)), prior)
    return BackendSnapshot(profile=profile, **{"prompt_tokens": 1000} | facts)


def features(**given):
    return RequestFeatures(**{"route": "auto", "shape": "chat", "prompt_tokens": 1000} | given)


def decide(*snapshots, asked=None, router=None, progress=None, rng=None, now=0, **settings):
    route = Route(backends=[snapshot.profile.name for snapshot in snapshots], **settings)
    return (router or Router()).decide(route, asked or features(), snapshots, now, progress or RetryProgress(), rng)


def order(*snapshots, **options):
    return [candidate.backend for candidate in decide(*snapshots, **options).candidates]
