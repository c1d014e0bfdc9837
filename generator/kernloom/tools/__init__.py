"""What an author runs on a spec: check, explain, bench and tune."""
