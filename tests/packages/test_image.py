"""The Dockerfile, with no registry and no engine: a clean root stands in for the base image."""

import json
import os
import shutil

import pytest

from roots import CERTIFICATES, SOURCE, Root, copy_sources, output_of

pytestmark = pytest.mark.timeout(3 * 3600)


@pytest.fixture(scope="module")
def image(root, tmp_path_factory):
    """Its files, and its settings."""
    folder = tmp_path_factory.mktemp("image")

    def buildah(*arguments):
        storage = ["--root", folder / "storage", "--runroot", folder / "run"]
        return output_of("buildah", *storage, "--storage-driver=vfs", *arguments).strip()

    shutil.copy(CERTIFICATES, root / "etc/registries.crt")
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/registries.crt\n")
    base = buildah("from", "scratch")
    buildah("copy", base, root.folder, "/")
    # With the flags and the cache of this checkout's builds, it has little to compile.
    buildah("config", f"--env=CI={os.environ.get('CI', '')}", "--env=CCACHE_DIR=/ccache", base)
    cache = output_of("ccache", "--get-config", "cache_dir").strip()
    os.makedirs(cache, exist_ok=True)
    buildah("commit", "--rm", base, "docker.io/library/debian:12-slim")

    source = folder / "source"
    copy_sources(source)
    flags = ["--isolation=chroot", "--pull-never", f"--volume={cache}:/ccache", "--tag=forebay"]
    flags.append("--build-arg=VARIANT=cpu")
    buildah("build", *flags, "--file", source / "docker/Dockerfile", source)
    settings = json.loads(buildah("inspect", "--type=image", "forebay"))["OCIv1"]["config"]
    yield Root(buildah("mount", buildah("from", "--pull-never", "forebay"))), settings
    shutil.rmtree(folder)


def run_in(image, script):
    files, settings = image
    exports = "".join(f"export {variable}\n" for variable in settings["Env"])
    user = int(settings["User"].split(":")[0])
    return files.run(f"{exports}cd {settings['WorkingDir']}\n{script}", user=user)


def test_it_runs_the_demo_with_neither_root_nor_a_compiler(image):
    assert run_in(image, "id -u").strip() != "0"
    assert run_in(image, "command -v c++ cmake || true") == ""
    assert float(run_in(image, "forebay demo").split()[-1]) >= 475


def test_its_own_command_serves_python_workers_and_saves_to_its_state_folder(image):
    script = f"""
        {" ".join(image[1]["Cmd"])} --insecure & daemon=$!
        forebay health --timeout 120
        python -m forebay.worker --collector train --env CartPole-v1 --num-envs 8 &
        python -c 'import forebay
print(forebay.connect("127.0.0.1:7410").table("replay").sample(4, timeout=120))'
        kill $daemon; wait $daemon
        ls
    """
    output = run_in(image, script)
    assert "next/observation: float32[4]" in output
    assert "checkpoint" in output
    config = (image[0] / "etc/forebay/forebay.toml").read_text()
    assert config == (SOURCE / "docker/cpu.toml").read_text()
