"""Live updates. A tab names the page that it shows; the server renders that page again and sends what differs."""
