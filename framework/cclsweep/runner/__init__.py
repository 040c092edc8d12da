"""From stored vectors to stored results: plan, supervise, recover."""
