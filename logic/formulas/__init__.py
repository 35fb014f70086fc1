"""LTL, first-order logic and B-RASP: readers, printers, and translations to and from programs and automata."""
