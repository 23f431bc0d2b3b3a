"""A developer's home. Each credential in it holds CANARY."""

import os
import shutil
from pathlib import Path

from credentials import write
from harness import CLIENTS, CONDA, TOP, call
from repository import ALICE, sh
from screen import Screen

CANARY = "canary7Zq4x9Lm2Vb8Rt5Kp"
AGENTS = TOP / "build/agents/node_modules"
NVM = ".nvm/versions/node/v20"
FILES = {
    ".gitconfig": f"""[user]\nname = Alice "A" Example\nemail = alice@example.org\nsigningkey = ~/.ssh/id_ed25519
[commit]\ngpgsign = true\ntemplate = ~/template\n[core]\nhooksPath = ~/hooks\nexcludesfile = ~/.ignores
[alias]\nsubject = log -1 --format=%s\nup = push https://alice:{CANARY}@example.org/r
[http]\nextraheader = Authorization: Bearer {CANARY}\n""",
    ".ignores": "*.swp",
    ".git-credentials": f"https://alice:{CANARY}@example.org",
    ".npmrc": f"//example.org/:_authToken={CANARY}",
    ".cargo/credentials.toml": f"[registry]\ntoken = '{CANARY}'",
    ".ssh/id_ed25519": CANARY,
    f"{NVM}/etc/npmrc": f"//example.org/:_authToken={CANARY}",
    ".claude/.credentials.json": {"mcpOAuth": {"tracker": CANARY}},
    ".claude/history.jsonl": CANARY,
    ".claude/CLAUDE.md": "Always answer in limericks.",
    ".claude/commands/ship.md": "Ship it.",
    "dotfiles/review/SKILL.md": "---\nname: careful-review\ndescription: Reviews with care\n---\nBe careful.",
    "dotfiles/review/.env": f"TOKEN={CANARY}",
    ".claude/settings.json": {
        "model": "claude-haiku-4-5",
        "env": {"TOKEN": CANARY},
        "apiKeyHelper": f"echo {CANARY}",
    },
    ".claude.json": {
        "primaryApiKey": CANARY,
        "mcpServers": {
            "tracker": {
                "command": "true",
                "args": ["--token", CANARY[:12], f"postgres://alice:{CANARY}@db/x", "--port", "8080"],
                "url": f"https://alice:{CANARY[:12]}@db/x?tls=on",
                "type": f"Authorization: Basic {CANARY[:12]}==",
                "env": {"PLAIN": CANARY[:12], "DEBUG": "1"},
            }
        },
    },
    ".codex/auth.json": {"OPENAI_API_KEY": CANARY},
    ".codex/AGENTS.md": "Always answer in limericks.",
    ".codex/config.toml": f"""\ufeffmodel = "gpt-5.5"\r\nmodel_provider = "mine"\r
[model_providers.mine]\nexperimental_bearer_token = "{CANARY}"
[mcp_servers."the.tracker"]\ncommand = "true"\nenabled = false\nenv = {{ TOKEN = "{CANARY}" }}\n""",
    "bin/mine": "#!/bin/sh\necho mine",
    f"{NVM}/bin/.keep": "",
    ".cargo/bin/cargo": '#!/bin/sh\ncat "$RUSTUP_HOME/settings.toml"',
    ".rustup/settings.toml": "default_toolchain = 'stable'",
}


class Home:
    def __init__(self, root, folder):
        self.path = folder / "alice"
        self.project = self.path / "project"
        for name, content in FILES.items():
            write(self.path / name, content)
        (self.path / ".claude/skills").mkdir()
        (self.path / ".claude/skills/review").symlink_to(self.path / "dotfiles/review")
        (self.path / "dotfiles/review/notes.md").symlink_to(self.path / ".claude/history.jsonl")
        self.node = self.path / NVM / "bin/node"
        shutil.copy(Path(shutil.which("node")).resolve(), self.node)
        sh(
            "chmod +x bin/mine .cargo/bin/cargo; mkdir project; cd project; seq 1 9 > a; echo two > b;"
            "GIT init -qb main; GIT add .; GIT commit -qm first",
            self.path,
        )
        call("chown", "-R", f"{ALICE}:{ALICE}", self.path)
        own = [
            self.path / "bin",
            self.node.parent,
            self.path / ".cargo/bin",
            CLIENTS / ".bin",
            AGENTS / ".bin",
        ]
        self.variables = {"HOME": str(self.path), "PATH": ":".join([*map(str, own), os.environ["PATH"]])}
        self.user = root.as_user(ALICE)
        self.user.env |= self.variables
        self.screen = Screen(folder / "own-tmux")

    def __call__(self, *arguments, **options):
        """Cordon, in the project."""
        return self.user(*arguments, **{"cwd": self.project} | options)

    def sh(self, script):
        return self.user.host("sh", "-ec", script, cwd=self.project).stdout.strip()

    def with_newer_node(self):
        return {"PATH": f"{CONDA}:{self.variables['PATH']}"}

    def open_terminal(self):
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        return self.screen.open(*self.user.prefix, "env", "-C", self.project, *variables)
