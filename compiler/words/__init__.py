"""Every built-in word, declared once with its signature and options. The runtime holds the implementations."""
