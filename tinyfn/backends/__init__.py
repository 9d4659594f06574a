"""Backends: each describes a machine to lowering, and renders, compiles and launches its programs."""
