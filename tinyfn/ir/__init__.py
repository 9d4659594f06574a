"""The intermediate representation: one node type, its rules, and a reference evaluator."""
