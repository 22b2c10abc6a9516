import json
import shutil

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file, save_file
from tiny import PAIR, T5, nli_rows
from transformers import (
    AutoModel,
    AutoModelForSeq2SeqLM,
    AutoProcessor,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    T5Config,
    T5ForConditionalGeneration,
)

import memt5
from memt5.generator.assembly import assemble
from memt5.templates.bank import TemplateBank
from memt5.training.settings import Settings
from memt5.training.start import Start
from memt5.training.task import Task

PREMISES = [PAIR["premise"], "Two horses and a goat stand in the old barn, near a field."]
HYPOTHESES = [PAIR["hypothesis"], "Animals rest."]


def batch(model, **more):
    return model.processor(PREMISES, HYPOTHESES, return_tensors="pt", **more)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"num_beams": 3, "num_return_sequences": 2}])
def test_generate_is_the_same_cached_uncached_and_alone(model, options):
    together = model.generate(**batch(model), **options)
    assert torch.equal(together, model.generate(**batch(model), use_cache=False, **options))
    pairs = zip(PREMISES, HYPOTHESES, strict=True)
    alone = [model.generate(**model.processor(*pair, return_tensors="pt"), **options) for pair in pairs]
    assert torch.equal(together, torch.cat(alone))


def test_sampling_follows_the_seed(model):
    def sample(seed):
        torch.manual_seed(seed)
        return model.generate(**batch(model), do_sample=True, num_return_sequences=3).tolist()

    assert len(sample(0)) == 6 and sample(0) == sample(0) != sample(1)


def test_precomputed_facts_stand_in_for_the_reasoner_and_matter(model):
    inputs = batch(model, text_target=["No.", "Yes."])
    facts = model.find_facts(**inputs)
    plain = {key: value for key, value in inputs.items() if not key.startswith("epr_")}
    given = {"fact_spans": facts.spans, "fact_scores": facts.scores, "nli_class": facts.sentence_scores().argmax(-1)}
    logits = model(**inputs).logits
    torch.testing.assert_close(model(**plain, **given).logits, logits)
    for change in ({"fact_scores": facts.scores.roll(1, -1)}, {"nli_class": (given["nli_class"] + 1) % 3}):
        assert not torch.allclose(model(**plain, **given | change).logits, logits)


@pytest.mark.parametrize("dropped", ["epr_input_ids", "offsets"])
def test_a_missing_memory_input_raises(model, dropped):
    inputs = {key: value for key, value in batch(model, text_target=["No.", "Yes."]).items() if key != dropped}
    for call in (model, model.generate):
        with pytest.raises(ValueError, match=dropped):
            call(**inputs)


@pytest.mark.parametrize("label", range(3))
def test_only_the_labels_templates_are_read(model, label):
    context = model.encode(**batch(model), nli_class=torch.tensor([label, label]))
    weights = model.read_memories(context, torch.zeros(2, 1, dtype=torch.long))[2]["templates"]
    assert (weights > 0).flatten(1).tolist() == [[index // 2 == label for index in range(6)]] * 2


@pytest.mark.parametrize("memory", ["factual_memory", "template_memory"])
def test_either_memory_can_be_switched_off(model, memory):
    setattr(model.config, f"use_{memory}", False)
    smaller = assemble(model.config, model.state_dict(), model.processor)
    record = memt5.pipeline(smaller, max_new_tokens=3)(PAIR)
    assert getattr(smaller, memory) is None
    assert bool(record["templates"]) == (memory != "template_memory")
    assert any(fact["attention"] for fact in record["facts"]) == (memory != "factual_memory")


def test_rows_without_explanations_have_a_finite_loss(model):
    loss = model.train()(**batch(model, text_target=["", None], label=["neutral", "Entailment"])).loss
    loss.backward()
    assert loss == 0 and all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_low_precision_and_a_pair_without_phrases_give_no_nan(checkpoint, dtype):
    record = memt5.pipeline(checkpoint, dtype=dtype)({"premise": "...", "hypothesis": "?"})
    assert record["facts"] and sum(record["scores"].values()) == pytest.approx(1)
    json.dumps(record, allow_nan=False)


def test_new_layers_start_small_and_saved_ones_are_untouched(model, checkpoint, tmp_path):
    saved = load_file(checkpoint / "model.safetensors")
    assert all(torch.equal(model.state_dict()[name], value) for name, value in saved.items())
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    save_file({k: v for k, v in saved.items() if "_memory." not in k}, copy / "model.safetensors", {"format": "pt"})
    fresh = type(model).from_pretrained(copy, initializer_range=0.02)
    assert 0.01 < fresh.factual_memory.words.weight.std() < 0.03 and not fresh.template_memory.vectors.any()
    assert torch.equal(fresh.shared.weight, model.shared.weight)


def test_a_flan_style_t5_keeps_its_own_output_matrix(parts, tmp_path):
    flan = T5ForConditionalGeneration(T5Config(**T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False)).eval()
    flan.lm_head.weight = torch.nn.Parameter(torch.randn_like(flan.shared.weight))
    flan.save_pretrained(shutil.copytree(parts / "t5", tmp_path / "flan"))
    start = Start(Settings(base=tmp_path / "flan"), Task("classification", ["a", "b"], {"text": "text"}, {}))
    start.finish(TemplateBank([], [], [], torch.zeros(0, 0)), start.seen_pairs).save_pretrained(tmp_path / "ours")
    ours = memt5.MemT5ForConditionalGeneration.from_pretrained(tmp_path / "ours")
    context = ours.encode(**ours.processor("A dog.", label="a", return_tensors="pt"))
    ids = torch.tensor([[0, 5, 9]])
    expected = flan(encoder_outputs=(context.states,), decoder_input_ids=ids).logits
    torch.testing.assert_close(ours(**context.as_kwargs(), decoder_input_ids=ids).logits, expected)
    assert torch.equal(ours.shared.weight, flan.shared.weight)


def test_auto_classes_use_the_installed_code(checkpoint):
    for auto in (AutoModel, AutoModelForSeq2SeqLM):
        assert type(auto.from_pretrained(checkpoint, device_map="cpu")) is memt5.MemT5ForConditionalGeneration
    assert type(AutoProcessor.from_pretrained(checkpoint)) is memt5.MemT5Processor


def test_incomplete_pickled_or_newer_checkpoints_are_refused(model, checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    shutil.rmtree(copy / "epr_tokenizer")
    with pytest.raises(OSError, match="epr_tokenizer"):
        memt5.pipeline(copy)
    (copy / "model.safetensors").unlink()
    torch.save(model.state_dict(), copy / "pytorch_model.bin")
    with pytest.raises(OSError, match="safetensors"):
        memt5.pipeline(copy)
    with pytest.raises(ValueError, match="format version 99"):
        memt5.MemT5Config(format_version=99)


def stock_trainer(model, folder, collator=None, **arguments):
    processor = model.processor
    rows = Dataset.from_list(nli_rows()[:8]).map(
        lambda r: processor(r["premise"], r["hypothesis"], r["explanation"], r["label"])
    )
    rows = rows.remove_columns("label") if collator else rows
    arguments = Seq2SeqTrainingArguments(folder, use_cpu=True, max_steps=1, save_strategy="no", **arguments)
    return Seq2SeqTrainer(model, arguments, collator or processor.pad, rows, rows, processor)


def test_gradient_accumulation_equals_one_large_batch(checkpoint, tmp_path):
    def update(size):
        model = memt5.MemT5ForConditionalGeneration.from_pretrained(checkpoint)
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size}
        loss = stock_trainer(model, tmp_path, optim="sgd", learning_rate=0.1, **options).train().training_loss
        return loss, model.state_dict()

    (small_loss, small), (large_loss, large) = update(2), update(8)
    assert small_loss == pytest.approx(large_loss, rel=1e-5)
    torch.testing.assert_close(small, large)


def test_stock_trainer_smooths_labels_predicts_and_leaves_the_reasoner_alone(model, tmp_path):
    before = {name: value.clone() for name, value in model.state_dict().items()}
    collator = DataCollatorForSeq2Seq(model.processor, model)
    trainer = stock_trainer(model, tmp_path, collator, label_smoothing_factor=0.1, predict_with_generate=True)
    trainer.train()
    changed = {name.split(".")[0] for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
    assert {"encoder", "decoder", "factual_memory", "template_memory"} <= changed and "reasoner" not in changed
    output = trainer.predict(trainer.eval_dataset)
    assert len(model.processor.batch_decode(output.predictions)) == 8
    assert (output.label_ids == -100).any()
    assert model.processor.batch_decode(output.label_ids) == [row["explanation"] for row in nli_rows()[:8]]
