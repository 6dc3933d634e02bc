import subprocess

import pytest

from hotbed.instructions.placeholders import filled_in


@pytest.mark.parametrize(
    ("body", "typed", "expected"),
    [
        ("all: $ARGUMENTS, $@", "a  'b c'", "all: a  'b c', a  'b c'"),
        ("$1, $2, $3.", 'it\'s "b c"', "it's, b c, ."),
        ("$0 to $1", "a b", "a to b"),
        ("$ARGUMENTS[1] $issue", "12 $1", "$1 12"),
        (r"$100, $1.50, \$1, $HOME, Stop!`x`", "a", "$100, $1.50, $1, $HOME, Stop!`x`"),
    ],
)
def test_placeholders_get_the_arguments_once(body, typed, expected):
    assert filled_in(body, typed, ["issue"]) == [expected]


def test_a_command_gets_the_arguments_as_text():
    body = "$0\n```!\necho \"$0|$1|$ARGUMENTS[1]|$issue\"\necho x y | awk '{print $2}'\n```"
    _, command, _ = filled_in(body, "'$(echo no)' b;c", ["issue"])
    output = subprocess.run(["bash", "-c", command.script], capture_output=True, text=True, check=True).stdout
    assert output == "$(echo no)|b;c|b;c|$(echo no)\ny\n"
