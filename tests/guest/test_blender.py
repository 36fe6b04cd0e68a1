import shlex
import subprocess
from pathlib import Path

from tests.guest.harness import Run

SCENE = Path(__file__).parents[1] / "workloads/scene.py"
RENDER = f"blender -b --factory-startup -noaudio -P {shlex.quote(str(SCENE))} -o ./%s -f 1"


def test_blender_renders_on_borrowed_memory_beside_runaways(govern):
    daemon = govern(capacity=1200)
    subprocess.run(shlex.split(RENDER % "bare"), check=True, stdout=subprocess.DEVNULL)
    render = Run(f"--name frame --memory 32M -- {RENDER % 'managed'}")
    daemon.task("frame", 40)
    runaways = 0
    while render.poll() is None:
        Run("--memory 64M -- hog how=huge grow=3000").ends(137)
        runaways += 1
    render.ends(0)
    assert runaways
    image = Path("managed0001.bmp").read_bytes()
    assert image == Path("bare0001.bmp").read_bytes()
    assert len(set(image)) > 50
