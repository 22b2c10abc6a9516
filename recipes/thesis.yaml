# The thesis's own set-up, on the full e-SNLI. It needs a GPU and the spacy extra.
#
#     memt5 train --config recipes/thesis.yaml --output-dir runs/thesis
#
# It differs from the published system in three ways: the reasoner's sentence encoder stays frozen, each unaligned
# phrase has a slot of its own, and the validation loss, not BLEU, stops the training.
train: esnli
validation: esnli
from: google-t5/t5-small

encoder: sentence-transformers/all-mpnet-base-v2
phrase_vectors: concat
# Its features take about 20 GB of disk while it trains.
reasoner_rows: 550000
reasoner_epochs: 20

embedder: sentence-transformers/paraphrase-MiniLM-L6-v2
label_in_prompt: false
memory_form: thesis
templates: 300

lora_rank: 0
per_device_train_batch_size: 32
learning_rate: 3e-4
lr_scheduler_type: polynomial
lr_scheduler_kwargs: {lr_end: 3e-6}
num_train_epochs: 12
warmup_steps: 0.1667
eval_strategy: epoch
patience: 2
