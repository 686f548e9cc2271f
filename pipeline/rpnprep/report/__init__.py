"""See what an output's targets are doing.

survey (the tables, shard by shard) -> figures -> findings -> page;  a record -> panels -> a picture
"""
