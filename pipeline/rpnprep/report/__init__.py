"""See what an output's targets are doing.

statistics (the tables, shard by shard) -> figures -> findings -> page;  a record -> panels -> a picture
"""
