import pytest

from support.terminal import Terminal


@pytest.fixture
def open_terminal():
    opened = []

    def open_one(herma, *arguments, columns=80, first="❯"):
        opened.append(terminal := Terminal(herma, arguments, columns))
        terminal.sees(first)
        return terminal

    yield open_one
    for terminal in opened:
        terminal.process.close(force=True)
        assert b"Traceback" not in terminal.raw, terminal.text


@pytest.fixture
def terminal(herma, open_terminal):
    terminal = open_terminal(herma)
    terminal.rests_after("The model is local/scripted.")
    return terminal
