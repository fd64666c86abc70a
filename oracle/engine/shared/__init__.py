"""What both paths take and give: interventions, predictions, and counts of their cost."""
