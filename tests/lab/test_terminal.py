"""An interactive terminal, driven through tmux."""

import pytest

from harness import CLIENTS, eventually


@pytest.fixture
def inside(screen):
    screen.enter("cordon run --env 'PS1=inside$ ' -- bash --norc")
    screen.shows(r"^inside\$")
    return screen


def test_the_size_is_copied_and_follows_a_resize(inside):
    inside.enter(
        "stty size; sh -c 'trap \"stty size; exit\" WINCH; echo waiting; while sleep 0.1; do :; done'"
    )
    inside.shows("^50 100$.*^waiting")
    inside.tmux("resize-window", "-x", 120, "-y", 40)
    inside.shows("^40 120$")


def test_ctrl_c_ends_the_foreground_job_alone(inside):
    inside.enter("sh -c 'echo started; read x'")  # A builtin, so that the signal cannot fall into a fork.
    inside.shows("^started")
    inside.press("C-c")
    inside.shows(r"\^C.*^inside")
    inside.enter("echo status $? as $(whoami)")
    inside.shows("status 130 as agent")


def test_ctrl_c_is_a_byte_to_a_raw_program(inside):
    inside.enter("python3 -c 'import os, tty; tty.setraw(0); print(\"raw\"); print(os.read(0, 1))'")
    inside.shows("^raw")
    inside.press("C-c")
    inside.shows(r"b'\\x03'")


def test_job_control_inside(inside):
    inside.enter("sh -c 'echo started; read x; echo got $x'")
    inside.shows("^started")
    inside.press("C-z")
    inside.shows("Stopped")
    inside.enter("fg")
    inside.shows(r"fg\s*\nsh -c")
    inside.enter("word")
    inside.shows("^got word")


def test_ctrl_z_suspends_the_run_and_fg_resumes_it(screen):
    screen.enter("cordon run -- sh -c 'echo started; read x; echo got $x'")
    screen.shows("^started")
    screen.press("C-z")
    screen.shows(r"Stopped.*^outside")
    screen.enter("fg")
    screen.shows(r"fg\s*\ncordon run")
    screen.enter("word")
    screen.shows("^got word")


def test_the_terminal_is_given_back_as_it_was(cordon, screen):
    run = 'cordon run -- sh -c "stty -echo; echo started; sleep 999"'
    screen.enter(f"a=$(stty -g); {run}; [ $a = $(stty -g) ]; echo =$?")
    screen.shows("^started")
    cordon("kill", "last", check=True)
    screen.shows("^=0")


def test_each_stream_is_a_terminal_only_if_it_is_one_outside(screen):
    test = "python3 -c 'import os; print([os.isatty(n) for n in range(3)])'"
    screen.enter(f"cordon run -- {test} | cat; echo | cordon run -- {test}")
    screen.shows(r"^\[True, False, True\]$.*^\[False, True, True\]$")


def test_typing_into_a_pipeline(screen):
    screen.enter("cordon run -- sh -c 'echo started; cat' | sed -u s/^/:/; echo finished $?")
    screen.shows("^:started")
    screen.enter("line")
    screen.press("C-d")
    screen.shows("^line\n:line\nfinished 0")


def test_a_background_run_leaves_the_keyboard_alone(cordon, screen):
    screen.enter("cordon run -- sh -c 'echo started; until [ -e /tmp/go ]; do sleep 0.2; done; echo ended' &")
    screen.shows(r"started\s*$")
    screen.enter("echo typed $((6 * 7))")
    screen.shows("typed 42")
    cordon("exec", "last", "--", "touch", "/tmp/go")
    screen.shows(r"typed 42.*ended\s*$")


def test_interactive_claude_starts_with_no_questions(screen):
    screen.enter(f"PATH={CLIENTS}/.bin:$PATH cordon run --agent claude")
    screen.say("bypass permissions on", "good morning")
    assert "auto mode" not in screen.shows("Hello from the mock provider").string


def test_a_killed_full_screen_program_leaves_the_terminal_usable(cordon, screen):
    def modes():
        return screen.tmux("display", "-p", "#{alternate_on}#{cursor_flag}#{mouse_any_flag}").strip()

    screen.enter(r"""cordon run -- sh -c "printf '\33[?1049h\33[?25l\33[?1000h'; sleep 999"; echo =$?""")
    eventually(lambda: modes() == "101")
    cordon("kill", "last", check=True)
    screen.shows("^=137")
    assert modes() == "010"


@pytest.mark.parametrize("runtime", ["gvisor", "crun"])
def test_exec_with_a_terminal_of_its_own(cordon, screen, runtime):
    cordon("run", "--detach", "--runtime", runtime, check=True)
    screen.enter("cordon exec last --env PS1='inside$ ' -- bash --norc; echo status $?")
    screen.shows("^inside")
    screen.tmux("resize-window", "-x", 90, "-y", 40)
    screen.enter("until stty size | grep '40 90'; do sleep 0.1; done")
    screen.shows(r"^40 90$.*^inside")
    screen.enter("grep CapPrm /proc/self/status; sh -c 'echo ready; read x'")
    screen.shows(r"^CapPrm:\s+0+$.*^ready")
    screen.press("C-c")
    screen.shows(r"\^C.*^inside")
    screen.enter("exit 4")
    screen.shows("^status 4")


def test_dev_tty_is_the_terminal_where_gvisor_has_it_and_never_a_piped_commands(inside):
    inside.enter("echo to $(whoami) 2>&1 > /dev/tty | cat")
    inside.shows("^to agent|/dev/tty: Input/output error")  # The second is Debian 12's runsc.
    inside.enter("exit")
    inside.shows(r"^outside\$\s*\Z")
    inside.enter("cordon run -- sh -c 'echo > /dev/tty; echo status $?' </dev/null 2>&1 | cat")
    inside.shows("^status 2")


def test_top(cordon, screen):
    run = cordon.live("--name", "busy", "--llm", "anthropic", "--budget", 5)
    screen.enter("cordon top")
    screen.shows(r"1 live run; q quits.*CPU +MEMORY.*busy .*MiB .*\$0.00 of \$5.00 +0")
    run.sh("getent hosts a.test")
    screen.shows(r"\$5.00 +1 +a.test")
    screen.press("q")
    screen.shows(r"^outside\$ cordon top\s*^outside")


def test_a_diff_cannot_drive_the_terminal(cordon, screen, folder):
    (folder / "w").mkdir()
    cordon.sh(r"printf 'seen\33[2Kalso\n' > f", "--workspace", folder / "w")
    screen.enter("cordon diff last")
    screen.shows(r"^\+seen\\x1b\[2Kalso")
