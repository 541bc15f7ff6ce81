import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftbus_shared.spreadsheet import as_spelt, as_text, restore


@pytest.mark.parametrize(
    "text", ["=1+1", "=A1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", " =1", "\t1", "\r=1", "'=1"]
)
def test_formulas_are_marked_as_text_everywhere(text):
    assert as_text(text) == as_spelt(text) == f"'{text}"


@pytest.mark.parametrize(
    "text", ["-1", "+1", "-0.5", "-1e-3", "-", "+", "<=50K", "a=b", "'tis", ""]
)
def test_numbers_and_plain_text_are_never_changed(text):
    assert as_text(text) == as_spelt(text) == text


@pytest.mark.parametrize("text", ["+ve", "-ve", "@home", "-pi_3"])
def test_a_signed_word_keeps_its_spelling_in_a_log_only(text):
    assert (as_spelt(text), as_text(text)) == (text, f"'{text}")


@settings(deadline=None, database=None, derandomize=True)
@given(st.text("'=+-@ \t1a(."))
def test_marking_can_be_undone(text):
    assert restore(as_text(text)) == restore(as_spelt(text)) == text
