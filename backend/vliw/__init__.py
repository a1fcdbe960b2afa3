"""Code generation for VLIW machines. `backend.py` reads as the list of passes."""
