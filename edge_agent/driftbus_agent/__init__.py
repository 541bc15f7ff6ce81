"""The edge agent: predicts, learns and follows drift on one device."""
