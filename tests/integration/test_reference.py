"""`./dev docs` gives the public names of both languages, with their comments."""

import subprocess
from pathlib import Path

import rankmesh

ROOT = Path(__file__).parents[2]


def test_the_reference_has_the_public_names_alone(tmp_path):
    folder = tmp_path / "the reference"
    subprocess.run([ROOT / "dev", "docs", folder], check=True)

    python = (folder / "python/rankmesh.html").read_text()
    elsewhere = {name for name in rankmesh.__all__ if f'id="{name}"' not in python}
    assert elsewhere | {"vllm"} == {page.stem for page in folder.glob("python/rankmesh/*.html")}
    assert 'id="Group.all_reduce"' in python
    assert 'id="WeightSender.send"' in (folder / "python/rankmesh/vllm.html").read_text()

    classes = (folder / "cpp/annotated.html").read_text()
    assert ">ProcessGroupCollection<" in classes
    assert ">Session<" not in classes
    assert "ring_shift" in (folder / "cpp/classrankmesh_1_1Group.html").read_text()
