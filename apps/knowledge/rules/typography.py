"""Undo what typesetting and text extraction do to words, so that a text is indexed as a reader sees it."""

import re
import unicodedata

CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
HYPHENS = "\u00ad\u2010\u2011-"
# A font has one glyph for a radical and its ideograph, and a PDF may name it by the radical. NFKC maps the Kangxi
# radicals, but not the CJK Radicals Supplement. This is Unicode's Equivalent_Unified_Ideograph property for that block.
_RADICALS = (
    "⺁⺂⺃⺄⺅⺆⺇⺈⺉⺊⺋⺌⺍⺎⺏⺐⺑⺒⺓⺔⺕⺖⺗⺘⺙⺛⺜⺝⺞⺟⺠⺡⺢⺣⺤⺥⺦⺧⺨⺩"
    "⺪⺫⺬⺭⺮⺯⺰⺱⺲⺳⺴⺵⺶⺷⺸⺹⺺⺻⺼⺽⺾⺿⻀⻁⻂⻃⻄⻅⻆⻇⻈⻉⻊⻋⻌⻍⻎⻏⻐⻑"
    "⻒⻓⻔⻕⻖⻗⻘⻙⻚⻛⻜⻝⻞⻟⻠⻡⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰⻱⻲⻳"
)
_IDEOGRAPHS = (
    "厂乛乚乙亻冂𠘨刀刂卜㔾小小兀尣尢𡯂巳幺彑彐忄心扌攵旡日月歺母民氵氺灬爫爫丬牛犭王"
    "𤴔目示礻𥫗糹纟罓罒㓁冗𦉫羊𦍌𦍋耂肀聿肉𦥑艹艹艹虎衤覀西见角𧢲讠贝𧾷车辶辶辶邑钅長"
    "镸长门𨸏阝雨青韦页风飞食𩙿飠饣𩠐马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙龜亀龟"
)
# Then the old forms that NFKC gives for some Kangxi radicals, and the dotless i on which TeX sets an accent.
_SAME = str.maketrans(_RADICALS + "戶戸黃靑\u0131", _IDEOGRAPHS + "户户黄青i")
# Colour codes of a saved log, characters of no width, a soft hyphen within a line, and an accent set beside its letter.
_UNSEEN = re.compile(
    r"\x1b\[[\d;]*m|[\u200b-\u200d\u2060\ufeff]|\u00ad(?![ \t]*\r?\n)"
    r"|(?<=\w) ?[\u00a8\u00b4\u00b8\u02c6\u02c7\u02d8-\u02dd] ?(?=\w)"
)
_CJK_GAP = re.compile(rf"(?<=[{CJK}])(?: ?\r?\n ?| )(?=[{CJK}])")
_HYPHENATED = re.compile(rf"\b(\w+) ?[{HYPHENS}][ \t]*\r?\n[ \t]*(\w+)")
_AFTER_LIGATURE = re.compile(r"\b(\w*[\ufb00-\ufb06]) (\w+)")
_BEFORE_LIGATURE = re.compile(r"\b(\w+) ([\ufb00-\ufb06]\w*)")


def fold(text: str) -> str:
    """One spelling for characters that look alike, in lower case."""
    return unicodedata.normalize("NFKC", _UNSEEN.sub("", text)).translate(_SAME).casefold()


def rejoin(text: str) -> str:
    """A folded text, followed by the words that a line's end or a ligature may have split.

    A hyphen may belong to the word, and a space may be a real one, so the parts stay too.
    """
    joined = [
        "".join(parts) for split in (_HYPHENATED, _AFTER_LIGATURE, _BEFORE_LIGATURE) for parts in split.findall(text)
    ]
    return ",".join([_CJK_GAP.sub("", fold(text)), *map(fold, joined)])
