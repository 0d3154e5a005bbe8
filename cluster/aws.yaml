# A CloudFormation stack with what cluster.yaml needs: a bucket, and a role for each kind of node.
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - s3:ListBucket
              - s3:GetBucketLocation
              - s3:GetObject
              - s3:PutObject
              - s3:DeleteObject
              - s3:ListBucketMultipartUploads
              - s3:AbortMultipartUpload
            Resource: [{"Fn::GetAtt": [Bucket, Arn]}, {"Fn::Sub": "${Bucket.Arn}/*"}]
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: BucketAccess}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: BucketAccess}, arn:aws:iam::aws:policy/AmazonEC2FullAccess]
      Policies:
        - PolicyName: launch-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: iam:PassRole, Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: tunekit-worker, Roles: [{Ref: WorkerRole}]}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: tunekit-head, Roles: [{Ref: HeadRole}]}
Outputs:
  Bucket:
    Value: {Ref: Bucket}
