# NILE (Kumar and Talukdar 2020): the selector reads the pair too, and learns from negative samples.
# memt5 train --config recipes/explain-first/nile-aggregate.yaml --train FILE --output-dir DIR
from: google-t5/t5-small
templates: 0
selector: aggregate
selector_reads_pair: true
negative_samples: true
