import re
import shutil
import subprocess
import sys
from pathlib import Path

from changehub import Client
from support import PACKAGE, Hub, eventually


def test_the_readmes_examples_run(hub: Hub, client: Client) -> None:
    readme = (PACKAGE / "README.md").read_text(encoding="utf-8")
    consume, publish, with_asyncio, admin = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)

    def run(example: str) -> str:
        return subprocess.check_output([sys.executable, "-c", example], env=hub.environment, text=True)

    command = [sys.executable, "-c", consume]
    with subprocess.Popen(command, env=hub.environment, stdout=subprocess.PIPE, text=True) as consumer:
        try:
            eventually(lambda: list(client.subscribers()))
            run(publish)
            assert consumer.stdout
            assert consumer.stdout.readline() == "invoice 1001 1299.50\n"
        finally:
            consumer.kill()
    assert run(with_asyncio) == "changed ['price']\n"
    assert {"pricing 0", "shipping 0"} < set(run(admin).splitlines())


def test_installs_from_a_git_url(tmp_path: Path) -> None:
    # A repository of its own, so that what is tested is the work tree, committed or not.
    repository, target = tmp_path / "repository", tmp_path / "installed"
    shutil.copytree(PACKAGE, repository / "clients/python", ignore=shutil.ignore_patterns(".*_cache", ".venv"))
    git = ["git", "-C", str(repository), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *arguments], check=True)
    url = f"git+{repository.as_uri()}#subdirectory=clients/python"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, url], check=True)

    program = "import changehub; print(changehub.__file__)"
    found = subprocess.check_output([sys.executable, "-c", program], cwd=target, text=True)
    assert Path(found.strip()).parent.samefile(target / "changehub")
    assert (target / "changehub/py.typed").exists()
    assert (target / "changehub/v1/event_pb2.pyi").exists()
