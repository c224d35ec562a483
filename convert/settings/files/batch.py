"""Follows a Windows batch file's plain `set` lines and commands. None of it is run."""

import re

from convert.settings.files.script import ACTIVATION, Pair, Script, refusal, unknown

_SET = re.compile(r'(?i)set +(?:"(\w+)=(.*)"\s*|(\w+)=([^&|<>^]*))')
_HARMLESS = re.compile(r"(?i)(echo|title|cd|mkdir|copy)\b[^&|]*")
_REDIRECTION = re.compile(r'\d?>>?\s*(&\d|"[^"]*"|\S+)')


def _expand(script: Script, text: str, line: int) -> str:
    def value(reference: re.Match[str]) -> str:
        name = (reference[1] or "").upper()
        reason = f"{reference[0]} is not set here, so the flags depend on the environment"
        return "".join(script.value(name, line) or [unknown(reason)])

    return re.sub(r"%~?[a-z]*\d(?!\w*%)|%([^%\s]+)%|!\w+!", value, text.replace("%*", ""))


def batch_flags(text: str) -> list[list[Pair]]:
    script, depth, next_line = Script(), 0, 1
    for lines in re.findall(r"(?:\^\n|.)*\n", text + "\n"):
        line, next_line = next_line, next_line + lines.count("\n")
        source = lines.replace("^\n", "").lstrip("@ \t").rstrip("\n")
        if not source or re.match(r"(?i)rem\b|:", source):
            continue
        statement = _expand(script, source, line)
        bare = _REDIRECTION.sub("", statement)
        words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', bare)]
        if not depth and (assignment := _SET.fullmatch(statement)):
            name, value = assignment.group(1, 2) if assignment[1] else assignment.group(3, 4)
            script.assign(name.upper(), [value], line, re.findall(r"%(\w+)%", source.upper()))
        elif not depth and re.match(r"(?i)exit\b|goto :?eof\b", bare):
            break
        elif _HARMLESS.fullmatch(bare) and not (depth and ")" in bare):
            continue
        elif re.search(r"(?i)\bgoto\b(?! :?eof\b)|\bcall +:", bare):
            raise refusal(line, "jumps are not followed")
        elif depth or not words or re.search("[&|^]", bare) or not script.run(line, words):
            script.mention(line, statement)
            for name in re.findall(r"\b(\w+)\s*[-+*/]?=", statement):
                script.distrust(name.upper(), line)
            if re.search(r"(?i)\b(call|endlocal)\b", bare) and not re.search(ACTIVATION, bare):
                script.forget(line)
            unquoted = re.sub('"[^"]*"', "", bare)
            depth = max(0, depth + unquoted.count("(") - unquoted.count(")"))
    return script.flags()
