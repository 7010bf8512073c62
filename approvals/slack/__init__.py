"""Gates in Slack: their messages, the buttons and dialogs that decide them, and the connection that brings those."""
