"""What lets a change of a synthesizer reach its compositions, or holds it: waves and freezes."""
