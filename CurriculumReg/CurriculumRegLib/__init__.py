"""The parts of CurriculumReg."""
