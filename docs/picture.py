"""Redraws demo.png, with a palette to keep it small. Run it with `make picture`."""

from pathlib import Path

from PIL import Image

from pointbox.cli import main

path = Path(__file__).with_name("demo.png")
if main(["demo", "--device", "cpu", "--picture", str(path), "--overwrite"]):
    raise SystemExit(1)
picture = Image.open(path).convert("RGB")
picture.quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)
