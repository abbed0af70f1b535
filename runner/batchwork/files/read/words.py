"""The words by which ledgers name totals, sides and amounts, in English, French, German and Spanish."""

import re
from typing import Literal

Side = Literal["debit", "credit"]

# These mark a total at either end of a label: Total assets, East total.
_TOTAL = r"""(?:grand[ ]?|sub[ -]?|sous[ -]?)?tota(?:ls?|ux|les) | sumas? | somme
    | (?:zwischen|gesamt|end|bilanz)?summe | (?:ins)?gesamt"""
# These only as the whole label, since Other operating income is an account.
_RESULT = r"""sum | ebi?t(?:da|a)? | übertrag | gross[ ](?:profit|margin|loss)
    | net[ ](?:(?:operating|ordinary|other)[ ])?(?:income|profit|loss|earnings|assets|result)
    | operating[ ](?:income|profit|result)
    | (?:net[ ])?profit[ ](?:(?:before|after)[ ]tax(?:ation|es)?|for[ ]the[ ](?:year|period))
    | r[ée]sultat[ ](?:net|brut|d.exploitation|de[ ]l.exercice) | marge[ ]brute | b[ée]n[ée]fice[ ](?:net|brut)
    | rohertrag | (?:betriebs|gesamt|jahres|roh)?ergebnis | jahres(?:überschuss|fehlbetrag)
    | (?:beneficio|resultado|margen|utilidad)[ ](?:brut[oa]|net[oa]|del[ ]ejercicio)"""
_ONLY_TOTAL = re.compile(rf"(?:{_TOTAL}|sum)(?:[ ]g[ée]n[ée]ral)?[ ]?:?", re.I | re.X)
_SAYS_TOTAL = re.compile(
    rf"""^\W*(?:{_TOTAL})(?!\w) | (?<!\w)(?:{_TOTAL})\W*$
    | ^(?:{_RESULT})(?:[ ]?[/(]+[ ]?\(?loss\)?)?[ ]?:?$""",
    re.I | re.X,
)
# Each of those has one of these in it. Looking for them is many times faster.
_STEMS = (
    *("tota", "sum", "somme", "gesamt", "ebit", "ebt", "gross", "net", "operating", "profit"),
    *("sulta", "brut", "ertrag", "ergebnis", "jahres"),
)

_SIDE_WORDS: dict[Side, str] = {
    "debit": "d[ée]bits?|dr|soll|debe|débito",
    "credit": "cr[ée]dits?|cr|haben|haber|crédito",
}
_SIGN_LETTERS: dict[Side, str] = {"debit": "[ds+]|af", "credit": "[ch-]|bij"}
_SIDES = {
    side: re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])", re.I)
    for side, words in _SIDE_WORDS.items()
}
_SIGNS = {
    side: re.compile(rf"(?:{words}|{_SIGN_LETTERS[side]})\.?", re.I)
    for side, words in _SIDE_WORDS.items()
}
_SIGN_HEADER = re.compile(
    r"(?:s\W?h|d\W?[ch]|c\W?d|dr\W?cr|signe?|side|sens|vorzeichen)(?![a-z])", re.I
)

CURRENCY_SIGNS = {"$": "$", "€": "EUR", "£": "GBP", "¥": "¥", "₹": "INR"}
# Not any three letters: 12 MIO and 12 PCS are other amounts.
CURRENCY = (
    "[$€£¥₹]|AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES"
    "|KRW|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|XAF|XOF|ZAR"
)
_IN_CURRENCY = rf"[\W_]*(?:(?:in |en )?(?:{CURRENCY})\W*)?"
_AMOUNT = "amount|(?:closing |net )?balance|betrag|saldo|montant|solde|importe"
_AMOUNT_HEADER = re.compile(rf"(?:{_AMOUNT}){_IN_CURRENCY}", re.I)
_QUALIFIER = re.compile(rf"[\W_]*(?:{_AMOUNT})?{_IN_CURRENCY}", re.I)


def may_say_total(text: str) -> bool:
    """For many cells at once. If false, none does."""
    text = text.lower()
    return any(stem in text for stem in _STEMS)


def says_total(label: str) -> bool:
    return bool(_SAYS_TOTAL.search(label))


def has_total_word(label: str) -> bool:
    return bool(_ONLY_TOTAL.search(label))


def says_only_total(label: str) -> bool:
    return bool(_ONLY_TOTAL.fullmatch(label))


def says_balance_sheet(label: str) -> bool:
    return bool(re.search("assets|liabilit|acti[fv]|pass?i[fv]|aktiva", label, re.I))


def split_side(header: str) -> tuple[Side | None, str]:
    """The side that a header names, and what else it says beside "amount" or a currency."""
    sides = [side for side, word in _SIDES.items() if word.search(header)]
    if len(sides) != 1:
        return None, header
    rest = _SIDES[sides[0]].sub("", header)
    return sides[0], "" if _QUALIFIER.fullmatch(rest) else rest.strip(" _-:()")


def side_of(sign: str) -> Side | None:
    return next((side for side, word in _SIGNS.items() if word.fullmatch(sign)), None)


def names_sign(header: str) -> bool:
    return bool(_SIGN_HEADER.match(header)) or all(word.search(header) for word in _SIDES.values())


def names_amount(header: str) -> bool:
    return bool(_AMOUNT_HEADER.fullmatch(header))


def names_balance(header: str) -> bool:
    return names_amount(header) and bool(re.search("balance|saldo|solde", header, re.I))


def currency_in(text: str) -> str | None:
    found = re.search(rf"(?<![A-Z])(?:{CURRENCY})(?![A-Z])", text)
    return CURRENCY_SIGNS.get(found[0], found[0]) if found else None


def is_currency(cell: str) -> bool:
    return bool(re.fullmatch(CURRENCY, cell, re.I))
