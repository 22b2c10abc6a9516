# T5 explains with no label in view, and an encoder labels that text alone (Camburu et al. 2018).
# memt5 train --config recipes/explain-first/explain-then-predict.yaml --train FILE --output-dir DIR
from: google-t5/t5-small
templates: 0
selector: single
