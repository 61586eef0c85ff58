"""The environment: six tools, each from a DNA sequence to an answer."""

import itertools

AMINO_ACIDS = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"  # the standard code
CODONS = dict(zip(map("".join, itertools.product("TCAG", repeat=3)), AMINO_ACIDS))


def strong(dna):
    return dna.count("G") + dna.count("C")


TOOLS = {
    "gc_content": lambda dna: f"{100 * strong(dna) / len(dna):.0f}%",
    "melting_temperature": lambda dna: f"{2 * len(dna) + 2 * strong(dna)} C",  # by the Wallace rule
    "reverse_complement": lambda dna: dna[::-1].translate(str.maketrans("ACGT", "TGCA")),
    "transcribe": lambda dna: dna.replace("T", "U"),
    "translate": lambda dna: "".join(CODONS[dna[start : start + 3]] for start in range(0, len(dna) - 2, 3)),
    "count_cpg": lambda dna: str(dna.count("CG")),
}
