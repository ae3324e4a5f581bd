"""What users call: each joins the generator, the trainer and the reports for one job."""
