"""All that is found out about rows. A check may stop a study or narrow its statement, and never changes its method."""
