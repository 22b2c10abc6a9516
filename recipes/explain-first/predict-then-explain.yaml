# One T5 names the label and then explains it (Camburu et al. 2018).
# memt5 train --config recipes/explain-first/predict-then-explain.yaml --train FILE --output-dir DIR
from: google-t5/t5-small
templates: 0
task: classification
