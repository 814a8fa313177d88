"""Numbers as lists and spreadsheets write them."""

FORMATS = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
_NUMERALS = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40, "X": 10, "IX": 9}
_NUMERALS |= {"V": 5, "IV": 4, "I": 1}


def column_name(number: int) -> str:
    return column_name((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number > 0 else ""


def numeral(number: int, style: str) -> str:
    text = column_name(number) if style.endswith("Letter") else str(number)
    if style.endswith("Roman"):
        text = ""
        for letters, worth in _NUMERALS.items():
            times, number = divmod(number, worth)
            text += letters * times
    return text.lower() if style.startswith("lower") else text
