"""Runs the scenes in manual_pages/, on 4 ranks of `mesh: {tp: 2}` on two nodes."""

import os

import megatron_on_cpu  # noqa: F401
from manual import module_of, unclaimed

import rankmesh

for page in os.environ["MANUAL_PAGES"].split(","):
    for name, text in unclaimed(page).items():
        if not name.startswith("python_"):
            continue
        code, ran = compile(text, f"{page}:{name}", "exec"), []

        def run(code=code, ran=ran, /, **names):
            ran.append(True)
            names = {"rankmesh": rankmesh} | names
            exec(code, names)
            return names

        getattr(module_of(page), name)(run)
        if ran:
            print(f"ran {page}:{name}\n", end="")
print("done\n", end="")
