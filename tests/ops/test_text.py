"""The operators on text, in generated code and in NumPy, against ONNX Runtime or Python."""

import random
import unicodedata

import numpy as np
import pytest

from onnxkiln import CompileError, RunError, backend
from onnxkiln.diagnostics import ModelError
from support.contrib_draws import DRAWS
from support.domains import contrib, given
from support.mutants import rounds
from support.operators import Data, assert_matches, case, run_compiled, run_in_numpy

TEXTS = given(["The naïve CAFÉ, isn't it?", "", "ΟΔΟΣ 12 日本語🙂", " a  b\nİß ", "the"])
STRING, LOCALE = 8, "C.UTF-8"  # the default, en_US.UTF-8, is not on every machine


def tokenizer(x=TEXTS, **attributes):
    return contrib("Tokenizer", x, **{"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes})


def strings(*values):
    return np.array(values, object)


def assert_gives(subject, expected):
    assert_matches(run_in_numpy(*subject.build("static")), expected)
    assert_matches(run_compiled(*subject.build("dynamic")), expected)


def n_grams(rng):
    """Over three tokens, so that most of its n-grams occur."""
    names = rng.choice([np.array([7, -2, 2**40]), strings("é", "b", "")])
    pool, starts, count = [], [], 0
    for length in (1, 2, 3):
        grams = {
            tuple(rng.choices(range(3), k=length))
            for _ in range(rng.choice([0, 2, 6]) + (length == 2))
        }
        starts.append(len(pool))
        pool += names[[token for gram in sorted(grams) for token in gram]].tolist()
        count += len(grams)
    shape = rng.choice([(9,), (3, 7), (2, 1), (2, 0)])
    tokens = rng.choices([*names, names[0] * 2], k=int(np.prod(shape)))
    shortest = rng.randint(1, 3)
    return case(
        "TfIdfVectorizer",
        Data(np.array(tokens, names.dtype).reshape(shape)),
        min_gram_length=shortest,
        max_gram_length=rng.randint(shortest, 3),
        max_skip_count=rng.choice([0, 1, 20]),
        mode=rng.choice(["TF", "IDF", "TFIDF"]),
        ngram_counts=starts,
        ngram_indexes=rng.sample(range(count + 2), count),
        **{"pool_strings" if names.dtype == object else "pool_int64s": pool},
        **rng.choice([{}, {"weights": [rng.random() for _ in range(count)]}]),
    )


REALS = [0, -0.0, 0.1, 1e10, -1e-7, 123456789, 1 / 3, np.nan, np.inf, -np.inf]
CASES = [
    tokenizer(tokenexp="[a-zA-Z0-9_]+"),
    tokenizer(tokenexp=r"\b\w\w+\b|[\p{Lo}\x{1F642}]", mark=1),
    tokenizer(tokenexp="."),
    tokenizer(given([["ab", ""], ["", "c"]]), separators=[""], mark=1),
    tokenizer(tokenexp="x", mark=1),
    tokenizer(separators=[" ", "[.]", r"\?", ",", r"\n"], mincharnum=2),
    case("StringNormalizer", TEXTS, case_change_action="LOWER", stopwords=["THE"], locale=LOCALE),
    case(
        "StringNormalizer", given(["é", "É"]), stopwords=["é"], is_case_sensitive=1, locale=LOCALE
    ),
    case("StringNormalizer", given(["É", "é"]), stopwords=["é"], locale=LOCALE),
    case("StringNormalizer", TEXTS, case_change_action="UPPER", locale="C"),
    case("StringSplit", given(["", ",", "a,,é,", "a,,,b"]), delimiter=",,", outputs=2),
    case("StringSplit", given([["", " "], [" a  b c  ", "é b "]]), maxsplit=1, outputs=2),
    case("StringConcat", given([["a"], ["é"]]), strings("", "日", "x")),
    case("RegexFullMatch", TEXTS, pattern=r"(?i)|the.*"),
    case("Cast", given(REALS, np.float32), to=STRING),
    case("Cast", given([0.1, 1e300], np.float64), to=STRING),
    case("Cast", given([-(2**63), 0, 7]), to=STRING),
    case("Cast", given([2**64 - 1], np.uint64), to=STRING),
    case("Cast", given([True, False]), to=STRING),
    case("Cast", given(["1", " -2.5 ", "1E3", ".5", "+INF", "-inf", "NaN"]), to=1),
    case(
        "Cast", given(["9007199254740993", "-9223372036854775808", "100.5", "-0.5", "+007"]), to=7
    ),
    case("Cast", given(["18446744073709551615"]), to=13),
    *(n_grams(random.Random(seed)) for seed in range(4)),
]


@pytest.mark.parametrize("subject", CASES, ids=lambda subject: subject.op_type)
def test_against_onnx_runtime(subject):
    assert_gives(subject, subject.onnx_runtime())


def test_seeded_n_grams():
    for seed in range(rounds(40)):
        subject = n_grams(random.Random(seed))
        assert_matches(run_in_numpy(*subject.build("dynamic")), subject.onnx_runtime())


def test_seeded_patterns_in_generated_code():
    for seed in range(rounds(6)):
        subject = DRAWS["Tokenizer"](random.Random(seed))
        assert_matches(run_compiled(*subject.build("dynamic")), subject.onnx_runtime())


@pytest.mark.parametrize(
    "pattern",
    [
        r"[]a-]+",
        r"[^]\s]+",
        r"[[:upper:][:^ascii:]]+",
        r"\Qa.\E?|\x41\102",
        r"(?P<n>a){,2}",
        r"(?i)[^k\d]+",
        r"a(?i)b|k",
        r"\P{^Lu}\PL",
        r"[\W\d]+",
        r"\Aa|\.\z",
        r"(?U)a+\-",
        r"a*",
    ],
)
def test_corners_of_the_syntax(pattern):
    subject = tokenizer(given(["a]-aB ABÉ.k\u212aK a{,2}1 aa-a."]), tokenexp=pattern)
    assert_matches(run_in_numpy(*subject.build("static")), subject.onnx_runtime())


@pytest.mark.parametrize("action", ["LOWER", "UPPER"])
def test_the_case_of_every_letter(action):
    # Only these old blocks are the same in every version of Unicode that the two may have.
    letters = [
        chr(code)
        for code in (
            *range(1, 0x180),
            *range(0x1C4, 0x1CD),
            *range(0x386, 0x500),
            *range(0x1E00, 0x2000),
            *range(0x10400, 0x10450),
        )
    ]
    x = given([each for each in letters if unicodedata.category(each) != "Cn"])
    expected = case("StringNormalizer", x, case_change_action=action, locale=LOCALE).onnx_runtime()
    assert_gives(case("StringNormalizer", x, case_change_action=action), expected)


def test_where_the_specification_overrules_onnx_runtime():
    assert_gives(
        case("StringSplit", given(["\ta\nb \r\n"]), outputs=2), [strings(["a", "b"]), np.array([2])]
    )
    assert_gives(case("Cast", given(["1e3", "-1.5E1"]), to=7), [np.array([1000, -15])])
    assert_gives(case("Cast", given(["0.5", "0"]), to=9), [np.array([True, False])])


@pytest.mark.parametrize(
    ("to", "texts"),
    [
        (1, ["1,5", "", "abc", "0x10", "1_0", "1e", "٣"]),
        (7, ["9223372036854775808", "1e19", "nan"]),
        (13, ["-1"]),
    ],
)
def test_text_that_is_no_number_is_an_error(to, texts):
    model, _ = case("Cast", given(["1"]), to=to).build("static")
    library = backend.prepare(model)
    for text in texts:
        with pytest.raises(RunError, match=f"cannot read '{text}'"):
            library.run([strings(text)])
        with pytest.raises(ModelError, match=f"cannot read '{text}'"):
            run_in_numpy(model, {"x": strings(text)})


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (tokenizer(tokenexp=r"(?u)\b\w+\b"), "no flag 'u'"),
        (tokenizer(tokenexp=r"a(?=b)"), "no group"),
        (tokenizer(tokenexp=r"(a)\1"), "escape"),
        (tokenizer(tokenexp=r"\p{Han}"), "general categories"),
        (tokenizer(tokenexp="[a"), "not closed"),
        (tokenizer(tokenexp="a**"), "nothing to repeat"),
        (tokenizer(tokenexp="((a{999}){999}){999}"), "too complex"),
        (tokenizer(separators=[" *"]), "can be empty"),
        (
            case("StringNormalizer", TEXTS, case_change_action="LOWER", locale="tr_TR.UTF-8"),
            "locale",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_honoured_is_refused(subject, reason):
    with pytest.raises(CompileError, match=f"unsupported.*{reason}"):
        run_in_numpy(*subject.build("static"))
