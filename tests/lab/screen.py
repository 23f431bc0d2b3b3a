"""A terminal in tmux."""

import re
import time

import pytest

from harness import call, eventually, proc


class Screen:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *arguments):
        return call("tmux", "-S", self.socket, *arguments).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, line):
        self.press("-l", line)
        self.press("Enter")

    def shows(self, pattern):
        try:
            return eventually(lambda: re.search(pattern, self.tmux("capture-pane", "-pJ"), re.M | re.S), 120)
        except AssertionError:
            pytest.fail(f"no {pattern!r} in:\n{self.tmux('capture-pane', '-pJ')}")

    def settles_on(self, text, seconds=1):
        """Whether it shows the text in a moment."""
        for _ in range(seconds):
            time.sleep(1)
            if text in self.tmux("capture-pane", "-pJ"):
                return True
        return False

    def say(self, prompt, words):
        """An agent drops keys while it starts, and takes an Enter that comes with other keys as pasted."""
        self.shows(prompt)
        eventually(lambda: self.press("C-u") or self.press("-l", words) or self.settles_on(words, 10), 120)
        self.press("Enter")

    def open(self, *prefix):
        """Starts a shell, by way of the words in `prefix`."""
        shell = [*prefix, "env", "PS1=outside$ ", "HISTFILE=/dev/null", "bash", "--norc"]
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", 100, "-y", 50, *shell)
        self.tmux("set", "status", "off")
        self.shows("outside")
        return self

    def close(self):
        server = call("tmux", "-S", self.socket, "display", "-p", "#{pid}", check=False).stdout.strip()
        call("tmux", "-S", self.socket, "kill-server", check=False)
        eventually(lambda: not server or not proc(server, "cmdline"))  # Or the next would connect to it.
