"""What a manifest says to Volcano, Kueue, YuniKorn, KAI, Run:ai and scheduler-plugins."""
