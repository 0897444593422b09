"""Fetch SmolLM2-360M-Instruct and llama.cpp into .tools/, and serve the model on loopback.

Usage: python scripts/local_model.py fetch | serve [PORT]
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools"
WEIGHTS = TOOLS / "smollm2-360m.gguf"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"


def find_server():
    return shutil.which("llama-server", path=TOOLS / "llama" / "bin") or shutil.which(
        "llama-server"
    )


def fetch():
    TOOLS.mkdir(exist_ok=True)
    if not find_server():
        conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
        if not conda:
            sys.exit("Put llama.cpp's llama-server on PATH, or micromamba so that it is fetched.")
        packages = ["--override-channels", "-c", "conda-forge", "llama.cpp=*=cpu*"]
        subprocess.run([conda, "create", "-qy", "-p", TOOLS / "llama", *packages], check=True)
    if not WEIGHTS.exists():
        venv.create(TOOLS / "convert", with_pip=True)
        python = TOOLS / "convert" / "bin" / "python"
        needs = ["gguf", "numpy", "huggingface_hub"]
        subprocess.run([python, "-m", "pip", "install", "-q", *needs], check=True)
        unfinished = WEIGHTS.with_suffix(".part")
        subprocess.run([python, HERE / "to_gguf.py", REPOSITORY, unfinished], check=True)
        unfinished.rename(WEIGHTS)


def serve(port="8080"):
    """Become the server, so that a signal to this process stops it."""
    server = find_server()
    threads = str(max(1, min(8, (os.cpu_count() or 1) // 2)))
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--alias",
        "smollm2",
        "-c",
        "4096",
        "-np",
        "1",
    ]
    command = [server, "-m", str(WEIGHTS), "-t", threads, "-tb", threads, *options]
    os.execve(server, command, {**os.environ, "MKL_NUM_THREADS": "1"})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fetch"]:
            fetch()
        case ["serve", *port]:
            fetch()
            serve(*port)
        case _:
            sys.exit(__doc__)
