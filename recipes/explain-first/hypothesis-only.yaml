# The control of Camburu et al. (2018): it labels and explains without seeing the premise.
# memt5 train --config recipes/explain-first/hypothesis-only.yaml --train FILE --output-dir DIR
from: google-t5/t5-small
templates: 0
task: classification
columns: text=hypothesis
