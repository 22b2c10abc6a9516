"""The style sheet of a record's view. It is Python so that it travels with a checkpoint's code."""

# Pointing at a phrase or a fact outlines the others of the same fact.
_LINKS = ",".join(f".memt5 article:has(.f{i}:is(:hover,:focus)) .f{i}" for i in range(40))

STYLE = (
    """
.memt5{font:16px/1.5 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:60rem;margin:auto;padding:.75rem;
 display:flex;flex-direction:column;gap:1rem;overflow-wrap:anywhere;text-align:left}
.memt5 article{border:1px solid #c9d1d9;border-radius:.5rem;padding:.75rem 1rem;min-width:0}
.memt5 h2{font-size:1.15rem;margin:0}
.memt5 h3,.memt5 summary{font-size:.95rem;font-weight:600;margin:.9rem 0 .3rem}
.memt5 summary{cursor:pointer}
.memt5 small,.memt5 dt{color:#505a64;font-size:.85rem;font-weight:400}
.memt5 p,.memt5 dl,.memt5 ul{margin:.4rem 0}
.memt5 dt{float:none;width:auto;padding:0}
.memt5 dd{margin:0 0 .3rem;line-height:2.1;float:none;width:auto;padding:0}
.memt5 .explanation{font-size:1.15rem}
.memt5 .entailment{--tint:#d9f2df;--ink:#176330;--line:solid}
.memt5 .neutral{--tint:#fdf0c4;--ink:#755400;--line:dotted}
.memt5 .contradiction{--tint:#ffdedb;--ink:#a4201a;--line:double}
.memt5 mark{background:var(--tint,#e8ecf0);color:inherit;border-bottom:3px var(--line,solid) var(--ink,#505a64);
 padding:.1rem .25rem;border-radius:.25rem .25rem 0 0}
.memt5 mark.alone{background:none}
.memt5 sup{color:var(--ink);font-weight:700;margin-left:.2rem;white-space:nowrap;line-height:0}
.memt5 .decides{font-weight:700}
.memt5 .scroll{overflow-x:auto}
.memt5 table{border-collapse:collapse;font-size:.9rem;overflow-wrap:normal;color:inherit}
.memt5 th,.memt5 td{text-align:left;padding:.3rem .8rem .3rem 0;border-bottom:1px solid #e3e8ed}
.memt5 .heat th,.memt5 .heat td{padding:.25rem .35rem;text-align:center;white-space:nowrap;border:1px solid #fff;
 font-weight:400;print-color-adjust:exact}
.memt5 .heat th[scope=row]{position:sticky;left:0;background:#fff;text-align:left;max-width:38vw;overflow:hidden;
 text-overflow:ellipsis}
.memt5 fieldset{order:-1;border:0;padding:0;margin:0}
.memt5 label{display:inline-block;padding:.4rem 1rem .4rem 0}
@media (max-width:30rem){.memt5{padding:.25rem}.memt5 article{padding:.6rem}.memt5 td,.memt5 th{padding-right:.4rem}
 .memt5 table{font-size:.8rem}}
"""
    + _LINKS
    + "{outline:2px solid #1c2128}"
)
