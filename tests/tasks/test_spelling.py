"""Which tokens a prompt and its answer become, on each kind of tokenizer."""

import json
from pathlib import Path

import pytest
import tiny
import tokenizers
import torch
import transformers

import truepatch
from truepatch import TruepatchError
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.task import Reading
from truepatch.tasks.tokenizer import Tokenizer

ROW = {"clean": "ban cet", "corrupt": "ban dip", "answer": "fox", "distractor": "gum"}
SIGNS = [*tiny.WORDS[:24], "fox", "gum", "-", ">", "=", '"', "(", "12", "45", "."]
TEMPLATE = """{% for message in messages %}<go> {{ message.content }}<end>{% endfor -%}
{% if add_generation_prompt %}<go>{% endif %}"""


def tokenized(backend=None, reading=None, **changes):
    (task,) = Catalog(None, reading).find([ROW | changes])
    return task.tokenizer(Tokenizer(backend or tiny.word_tokenizer(SIGNS), 64)).tokenize_all(task.pairs)[0]


def with_dummy_prefix():
    """As Llama 2's: a space is put before the text. "a(" and ")" merge."""
    merges = [("▁", "a"), ("▁", "b"), ("▁a", "("), ("▁b", "("), ("▁a(", ")"), ("▁", ")"), ("▁", "c")]
    vocabulary = ["<s>", "</s>", *"▁abc()", *map("".join, merges)]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(vocabulary)}, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def for_chat(bos=None):
    backend = tiny.word_tokenizer(tiny.WORDS[:-2], bos)
    backend.add_special_tokens({"additional_special_tokens": ["<go>", "<end>"]})
    backend.chat_template = TEMPLATE
    return backend


@pytest.mark.parametrize("ending", [" ->", " =", ' "fan"', "."])
def test_a_word_after_a_sign_gets_its_space_aloud(caplog, ending):
    assert tokenized(clean=f"ban{ending}", corrupt=f"can{ending}").answer == " fox"
    assert "--verbatim takes the text as it is written" in caplog.text


@pytest.mark.parametrize(("ending", "answer"), [(' "', "fox"), (" (", "fox"), ("=", "12")])
def test_an_answer_that_is_left_joined_is_pointed_out(caplog, ending, answer):
    pair = tokenized(clean=f"ban{ending}", corrupt=f"can{ending}", answer=answer, distractor="45")
    assert pair.answer == answer
    assert "follows the prompt with no space" in caplog.text


def test_verbatim_text_may_end_a_word(caplog):
    backend = tiny.word_tokenizer(SIGNS)
    pair = tokenized(backend, Reading(verbatim=True))
    assert backend.convert_ids_to_tokens([pair.answer_id, pair.distractor_id]) == ["fox", "gum"]
    assert not caplog.text


def test_an_answer_that_merges_with_the_prompt_gains_no_dummy_prefix():
    backend = with_dummy_prefix()
    pair = tokenized(backend, clean="c a(", corrupt="c b(", answer=")", distractor=" )")
    assert backend.convert_ids_to_tokens([pair.answer_id, pair.distractor_id]) == [")", "▁)"]
    assert [*map(Tokenizer(backend, 64).text_of, (pair.answer_id, pair.distractor_id))] == [")", " )"]


def test_text_after_a_written_bos_gains_no_dummy_prefix():
    backend = with_dummy_prefix()
    pair = tokenized(backend, clean="<s>c a(", corrupt="<s>c b(", answer="a", distractor="b")
    assert backend.convert_ids_to_tokens(pair.clean_ids) == ["<s>", "c", "▁a("]


@pytest.mark.parametrize("bos", [None, "<s>"])
def test_messages_and_templated_text_are_the_templates_own_tokens(bos):
    backend = for_chat(bos)
    chats = {run: [{"role": "user", "content": ROW[run]}] for run in ("clean", "corrupt")}
    texts = {
        run: backend.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        for run, chat in chats.items()
    }
    expected = tuple(backend.encode(texts["clean"], add_special_tokens=False))
    assert tokenized(backend, **chats).clean_ids == tokenized(backend, **texts).clean_ids == expected


def test_messages_need_a_template_and_one_form():
    chat = [{"role": "user", "content": "ban"}]
    with pytest.raises(TruepatchError, match="no chat template"):
        tokenized(clean=chat, corrupt=chat * 2)
    with pytest.raises(TruepatchError, match="only one prompt is chat messages"):
        tokenized(for_chat(), clean=chat)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "bloom"])
@pytest.mark.parametrize(("track", "site"), [("nodes", "m0"), ("edges", "m0->logits")])
def test_without_bos_the_model_sees_only_the_prompt(family, track, site):
    backend, network = tiny.word_tokenizer(), tiny.hf_model(family).double()
    row = {"clean": "ban cet dan", "corrupt": "can dip dan", "answer": " fox", "distractor": " gum"}
    answer, distractor = backend.convert_tokens_to_ids([" fox", " gum"])
    found = truepatch.patch([row], model=tiny.saved(family), no_bos=True, track=track, sites=site)
    for run in ("clean", "corrupt"):
        logits = network(torch.tensor([backend.encode(row[run], add_special_tokens=False)])).logits[0, -1]
        assert found[run] == pytest.approx((logits[answer] - logits[distractor]).item(), abs=1e-4)


def test_a_spec_keeps_how_its_file_is_read(study):
    Path("other.jsonl").write_text(Path("pairs.jsonl").read_text().replace('"clean"', '"text"'))
    given = {"model": "tiny", "sites": "m0", "columns": "clean=text", "no_bos": True}
    first = truepatch.patch("other.jsonl", **given, save_spec="spec.json")
    assert truepatch.patch(spec="spec.json")["effects"] == first["effects"]
    assert first["effects"] != truepatch.patch(**study, sites="m0")["effects"]


@pytest.mark.parametrize(
    ("changes", "notice"),
    [({"answer": "12.0", "distractor": "45"}, "ends in .0"), ({"corrupt": " ban dip"}, "only one of the")],
)
def test_what_a_spreadsheet_may_have_done_is_pointed_out(caplog, changes, notice):
    tokenized(**changes)
    assert notice in caplog.text


def test_a_tasks_name_is_found_in_any_case():
    assert [Catalog().find(name)[0].name for name in ("IOI", "Agr_Gender")] == ["ioi", "agr_gender"]
    assert Catalog().is_group("CORE")


def test_the_text_that_is_tokenised_is_the_prompt_plus_the_list(monkeypatch):
    backend, encoded = tiny.word_tokenizer(words := [f"w{n}" for n in range(200)]), []
    encode = backend.encode
    monkeypatch.setattr(
        backend, "encode", lambda text, **flags: encoded.append(text) or encode(text, **flags)
    )
    row = {"clean": " ".join(words[:50]), "corrupt": " ".join(words[50:100])}
    tokenized(backend, **row, answer=words[:100], distractor=words[100:])
    assert sum(map(len, encoded)) < 3 * len(json.dumps([row, words]))
