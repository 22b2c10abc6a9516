# NILE-PH (Kumar and Talukdar 2020): the selector reads only the three explanations.
# memt5 train --config recipes/explain-first/nile-ph-independent.yaml --train FILE --output-dir DIR
from: google-t5/t5-small
templates: 0
selector: independent
