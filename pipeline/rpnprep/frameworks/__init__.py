"""`ops` inside the frameworks' own models. Each framework is imported only when its module is used."""
