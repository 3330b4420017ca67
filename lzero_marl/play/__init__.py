"""Playing episodes into records, and what is made of them: scores, matches, diagnoses. Nothing here needs DI-engine."""
