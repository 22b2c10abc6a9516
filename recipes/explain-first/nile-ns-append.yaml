# NILE-NS (Kumar and Talukdar 2020): the selector reads the pair too, and has no negative samples.
# memt5 train --config recipes/explain-first/nile-ns-append.yaml --train FILE --output-dir DIR
from: google-t5/t5-small
templates: 0
selector: append
selector_reads_pair: true
