"""Rules are remembered answers. They answer what the policy asks, so they never lift what it denies."""

import os
import shlex
from collections.abc import Iterable, Sequence

from hotbed.policy import effects
from hotbed.policy.commands import LONGEST_COMMAND, Words, simple_commands
from hotbed.policy.folders import Folders
from hotbed.policy.hosts import entry_for, is_listed
from hotbed.policy.policy import Ask, Policy
from hotbed.policy.prefixes import offered_prefix
from hotbed.protocol.events import Rule, RuleKind
from hotbed.protocol.frames import Subject
from hotbed.sandbox import protected
from hotbed.sandbox.paths import is_within
from hotbed.settings.host_patterns import parse_pattern

_COMMANDS = ("command", "unsandboxed")


def subjects_of(policy: Policy, *asked: effects.Effect) -> tuple[Subject, ...]:
    """What rules must cover to answer for a call with those effects. Empty if only a person can."""
    found = [_subject(policy, effect) for effect in asked if isinstance(policy.decide(effect), Ask)]
    return tuple(filter(None, found)) if all(found) else ()


def offered_rules(subjects: Iterable[Subject]) -> list[Rule]:
    """What is stored if the answer is to be remembered."""
    return list(dict.fromkeys(rule for subject in subjects for rule in _offered(subject)))


def answer_from(subjects: Sequence[Subject], allowed: Sequence[Rule], denied: Sequence[Rule]) -> bool | None:
    """A denial of any part wins. None if the rules leave it to a person."""
    if any(any(_coverage(subject, denied)) for subject in subjects):
        return False
    return True if subjects and all(all(_coverage(subject, allowed)) for subject in subjects) else None


def checked_rule(rule: Rule) -> Rule:
    """One that a person has written, in the form in which it is matched. Raises ValueError."""
    value = rule.value
    if not value.strip() or "\0" in value or len(value) > LONGEST_COMMAND:
        raise ValueError(f"A rule's value must be 1 to {LONGEST_COMMAND:,} characters, without NUL")
    if rule.kind == "host":
        parse_pattern(value)
    elif rule.kind in ("read", "write"):
        if not os.path.isabs(value):
            raise ValueError(f"The path {value!r} is not absolute")
        value = os.path.realpath(value)
    elif rule.kind in _COMMANDS and not rule.exact:
        if simple_commands(value) != (words := tuple(shlex.split(value)),):
            raise ValueError(
                f"The prefix {value!r} is not the plain words of one command, such as `git status`"
            )
        value = shlex.join(words)
    return Rule(rule.kind, value, rule.exact)


def _subject(policy: Policy, effect: effects.Effect) -> Subject | None:
    match effect:
        case effects.ReadFile():
            return Subject("read", effect.path, guarded=policy.folders.is_secret(effect.path))
        case effects.WriteFile():
            return Subject("write", effect.path, guarded=_is_guarded(policy.folders, effect.path))
        case effects.RunCommand():
            return _command("unsandboxed" if effect.unsandboxed_reason else "command", effect.command)
        case effects.RunWithoutSandbox():
            return _command("unsandboxed", effect.command)
        case effects.RunMcpTool():
            return Subject("tool", f"{effect.server}/{effect.tool}")
        case effects.RunCallerTool():
            return Subject("tool", effect.tool)
        case effects.WriteMemory() if not effect.everywhere:
            return Subject("tool", "remember")
        case effects.Connect():
            return Subject("host", effect.host, port=effect.port)
        case effects.ConnectToPrivateAddress():
            return Subject("host", effect.address, port=effect.port)
        case effects.ConnectFromCommand():
            return Subject("host", effect.private_address or effect.host, port=effect.port)
    return None


def _is_guarded(folders: Folders, path: str) -> bool:
    if folders.is_secret(path):
        return True
    if folders.is_writable(path):
        return folders.is_protected(path)
    return ".git" in protected.names_below("", path) or protected.is_protected("", path)


def _command(kind: RuleKind, line: str) -> Subject | None:
    return Subject(kind, line, commands=simple_commands(line)) if 0 < len(line) <= LONGEST_COMMAND else None


def _offered(subject: Subject) -> list[Rule]:
    kind = subject.kind
    if kind == "host":
        return [Rule(kind, entry_for(subject.value, subject.port), exact=False)]
    if kind not in _COMMANDS:
        return [Rule(kind, subject.value, exact=subject.guarded)]
    prefixes = [offered_prefix(words, sandboxed=kind == "command") for words in subject.commands]
    if prefixes and all(prefixes):
        return [Rule(kind, shlex.join(prefix), exact=False) for prefix in prefixes]
    # All of the line, since a part such as `sh` does something else in another pipeline.
    return [Rule(kind, subject.value, exact=True)]


def _coverage(subject: Subject, rules: Iterable[Rule]) -> list[bool]:
    """Whether each part of the subject has a rule. Only a command line has several parts."""
    rules = [rule for rule in rules if rule.kind == subject.kind]
    if subject.kind == "host":
        return [is_listed(subject.value, subject.port, (rule.value for rule in rules))]
    if subject.kind in _COMMANDS:
        if any(rule.exact and rule.value == subject.value for rule in rules):
            return [True]
        prefixes = [tuple(shlex.split(rule.value)) for rule in rules if not rule.exact]
        return [_starts_with_any(words, prefixes) for words in subject.commands] or [False]
    if subject.kind == "tool" or subject.guarded:
        return [any(rule.value == subject.value for rule in rules)]
    return [
        any(
            rule.value == subject.value if rule.exact else is_within(subject.value, rule.value)
            for rule in rules
        )
    ]


def _starts_with_any(words: Words, prefixes: Iterable[Words]) -> bool:
    return any(words[: len(prefix)] == prefix for prefix in prefixes)
