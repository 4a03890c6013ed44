"""Fetches one file of all-MiniLM-L6-v2, the one that the path ends in: fetch.py FOLDER/NAME"""

import sys
from pathlib import Path

from fetching import from_hub, save

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The example needs the first two. PyTorch reads the third in the tests, and ONNX Runtime the last in the benchmark.
FILES = {
    "model.safetensors": "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    "tokenizer.json": "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
    "config.json": "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
    "onnx/model.onnx": "6fd5d72fe4589f189f8ebc006442dbb529bb7ce38f8082112682524616046452",
}

if __name__ == "__main__":
    names = [name for name in FILES if len(sys.argv) == 2 and sys.argv[1].endswith(name)]
    if not names:
        sys.exit(f"{__doc__}\nThe names are {', '.join(FILES)}.")
    save(Path(sys.argv[1]), from_hub(MODEL, names[0], FILES[names[0]]))
