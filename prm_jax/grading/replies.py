"""Finds where a reply stops thinking, where it ends, and whether it breaks off or retracts."""

import re

from prm_jax.grading.values import SPAN

_THINKING = r"think|thinking|thought|seed:think"
_OPENS = re.compile(
    rf"<(?:{_THINKING})>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis", re.I
)
_CLOSES = re.compile(
    rf"</(?:{_THINKING})>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>",
    re.I,
)
_SPECIAL_TOKEN = re.compile(r"<[|｜][\w▁]+[|｜]>|</s>|<end_of_turn>|<eos>")
_HEADINGS = "Question|Problem|Exercise|Example|Task|Instruction|Q|User|Human|user|问题|题目"
_HEADING_END = r"(?:\]|\*{0,2}(?:[:：]|\.(?<=\d\.)|[ \t\r]*$))"
# Each way of beginning a further problem, with a text that it needs, which is quicker to look for.
_NEW_PROBLEMS = [
    (needs, re.compile(pattern, re.M))
    for needs, pattern in [
        ("\n", rf"\n[ \t#*\[]{{0,10}}(?:{_HEADINGS})(?: ?#?\d+)?{_HEADING_END}"),
        (". Q", r"(?<=\. )(?:Question|Q):"),
        ("[INST]", r"\[INST\]"),
        ("uestion:", r"\b(?i:another|next|new) [Qq]uestion:"),
        ("roblem:", r"\b(?i:another|next|new) [Pp]roblem:"),
        # A question with a number in it and no heading, unless the reply asks it of its own answer.
        (
            "?",
            r"\n(?!(?:But|So|Wait|Hmm|Now|Let|To|If we|I|We)\b)(?=[^\n]{0,600}\d)"
            r"(?:[A-Z][^\n]{10,600}?[.,] )?"
            r"(?:[Hh]ow (?:many|much|long|far|old)|What is)\b[^\n.]{0,200}\?",
        ),
    ]
]
# "That is wrong" counts only close to the answer or after a second thought, since a reply may
# go on to say it of other options.
_RETRACTION = re.compile(
    r"(?:\A[^.]{0,30}?(?:\A|[.!\n])\W{0,9}|\b(?:wait|but|however|actually|hmm+)\W{1,3})"
    r"(?:no(?:[.!]|,(?= (?:it|that|wait|I)\b))|was my first"
    r"|(?:that|this)(?: answer)?(?:(?:'s| is| seems) (?:wrong|incorrect|not (?:right|correct))"
    r"| (?:can't|cannot) be (?:right|correct)))"
    r"|\b(?:(?<!that )I (?:forgot|missed|mis(?:counted|calculated|read)|overlooked|was wrong)"
    r"|scratch that|oops|correction:|(?:I|we)(?: have|'ve)? made an? (?:mistake|error)"
    r"|let(?: me|'s| us) (?:redo|start over|try again|correct))",
    re.I,
)
_DOUBT = re.compile(
    r"(?:^\W{0,9}|[.!?,] |but )(?:wait|hmm+|hold on|actually|alternatively)\b", re.I | re.M
)
_GOES_ON = re.compile(
    r"[^\n]{0,80}?(?:\. |\n\W{0,9})"
    r"(?:But|However|Maybe|(?:Now|Next)(?![^.\n]{0,40}(?:check|verif|confirm))"
    r"|[^.\n]{0,30}other case)\b"
)
_ENDS_SENTENCE = re.compile(r"(?:[.!?。！](?:[*\"')]|\$|\\\)|\s*\\\])*|\$\$|\\\]|\*\*|```)$")
_ENDS_VALUE = re.compile(r"[\d%}$)\]°]$")


def after_thinking(text: str) -> str:
    """Returns the reply after its thinking, which is empty if it never stopped thinking."""
    if "<" not in text and "[" not in text and "◁" not in text:
        return text
    # The opening tag can be missing, since chat templates put it in the prompt.
    text = _CLOSES.split(text)[-1]
    text = text.replace("<|begin_of_box|>", "<answer>").replace("<|end_of_box|>", "</answer>")
    if opening := _OPENS.search(text):
        # Some models go from thinking to a closing answer tag without ending the first.
        _, tag, answer = text[opening.end() :].rpartition("<answer>")
        return tag + answer if tag and answer.rstrip().endswith("</answer>") else ""
    return text


def turn_ends(text: str) -> list[re.Match[str]]:
    """Returns where the reply may have ended: at end tokens, and before further problems."""
    found = list(_SPECIAL_TOKEN.finditer(text))
    for needs, pattern in _NEW_PROBLEMS:
        found += pattern.finditer(text) if needs in text else ()
    return sorted(found, key=re.Match.start)


def without_special_tokens(text: str) -> str:
    return _SPECIAL_TOKEN.sub(" ", text).rstrip()


def breaks_off(text: str) -> bool:
    """Returns whether the text stops inside a sentence or a formula."""
    last_line = SPAN.sub("0", text[-2000:]).rstrip().rpartition("\n")[2]
    if re.search(r"\\[(\[]", last_line):
        return True
    return not (ends_sentence(text) or _ENDS_VALUE.search(last_line))


def ends_sentence(text: str) -> bool:
    return bool(_ENDS_SENTENCE.search(text[-20:]))


def retraction(text: str) -> re.Match[str] | None:
    """Returns the first words that take back what came before the text, or None."""
    return _RETRACTION.search(text)


def second_thought(text: str) -> str:
    """Returns what follows a "Wait" or the like after an answer, unless that is only a check."""
    doubt = re.match(r"\W*(?:but )?(?:wait|hmm+|hold on|actually,)", text, re.I)
    return text[doubt.end() :] if doubt and not re.search("check|verif|confirm", text, re.I) else ""


def is_still_working(text: str, is_final: bool) -> bool:
    """Returns whether the text after an answer reconsiders it, or goes on from one not final."""
    return bool(_DOUBT.search(text) or not is_final and _GOES_ON.match(text))
