"""The little that search knows of English. Other languages rely on word rarity and on the encoder."""

import re

_STOP_WORDS = """
    a an the and or but if of to in on at by for with from as is are was were be been being am do does did doing
    have has had having i me my we us our you your he him his she her it its they them their this that these those
    what which who whom whose when where why how s t d ll re ve m there here so than too very can could would should
    shall might about into any some not no
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())

# Forms that no stemmer finds, each after its base.
_IRREGULAR = """
    begin began begun, break broke broken, bring brought, build built, buy bought, catch caught, child children,
    choose chose chosen, come came, draw drew drawn, drink drank, drive drove driven, eat ate eaten, fall fell fallen,
    feel felt, find found, fly flew flown, foot feet, forget forgot forgotten, freeze froze frozen, get got gotten,
    give gave given, go went gone, grow grew grown, hang hung, hear heard, hide hid hidden, hold held, keep kept,
    know knew known, lend lent, lose lost, make made, man men, mean meant, meet met, mouse mice, pay paid,
    ride rode ridden, run ran, say said, see saw seen, sell sold, send sent, sing sang sung, sit sat, sleep slept,
    speak spoke spoken, spend spent, stand stood, steal stole stolen, swim swam, take took taken, teach taught,
    tell told, think thought, throw threw thrown, tooth teeth, understand understood, wake woke, wear wore worn,
    win won, woman women, write wrote written
"""
BASE_FORMS = {form: forms[0] for forms in map(str.split, _IRREGULAR.split(",")) for form in forms[1:]}

ASKS = re.compile(r"(?i)[?？]|^\W*(wh(at|ich|o|om|ose|en|ere|y)|how|is|are|was|were|do|does|did|can|would|should)\s")
ASKS_WHEN = re.compile(
    r"(?i)\bwhen (did|do|does|is|are|was|were|will)\b|\bhow long\b|\b(what|which) (year|month|day|date)"
)
ASKS_NAME = re.compile(r"(?i)^(which|where|who)\b|\bname")
ASKS_NUMBER = re.compile(r"(?i)\bhow (many|much|long|old|often)\b")
ASKS_LATEST = re.compile(r"(?i)\b(now|nowadays|current|currently|these days|still|yet|end up|latest|recent|recently)\b")

FIRST_PERSON = frozenset({"i", "i'm", "i've", "my", "we", "we've", "our"})
# These hold stems.
_TIME_TERMS = """
    yesterday today tomorrow tonight ago last next recent sinc week weekend month year
    monday tuesday wednesday thursday friday saturday sunday
"""
TIME_TERMS = frozenset(_TIME_TERMS.split())
NUMBER_TERMS = frozenset(
    {"two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "twice", "few", "coupl"}
)
_SMALL_TALK = """
    hi hello hey bye good great nice fine morn night thank pleas yes yeah sure ok okay go ahead continu done help
    someth tri again wrong right time
"""
SMALL_TALK = frozenset(_SMALL_TALK.split())
_FACT_FILLERS = """
    user prefer like love want need use work live name call alway never usual often go get make take look keep run
    one new all everi other through out up will
"""
FACT_FILLERS = frozenset(_FACT_FILLERS.split())
