"""Shell scripts that stand in for llama.cpp's programs."""

HELP = """----- common params -----
-ngl,  --gpu-layers, --n-gpu-layers N   layers to offload, unlike --mentioned
                                        --wrapped text
--fim-qwen-1.5b-default                 a preset"""
CANNOT_START = "#!/bin/sh\necho no libcuda >&2; exit 127\n"


def server_script(gpu=None):
    listing = f"  {gpu}: A card (8192 MiB, 8000 MiB free)" if gpu else ""
    return f"#!/bin/sh\ncase $1 in --help) echo '{HELP}';; *) echo '{listing}';; esac\n"


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)
    return path
